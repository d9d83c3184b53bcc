"""Bagging, for `data.members` above 1: several models that train on different folds and predict with their mean.

The core knows of it in one place, `TableModule.prepared`. From there on, subclasses of `Prepared` and `Encoder` give
each member its rows and inputs, and build a `Bag` of networks, which trains as any other network does.
"""
