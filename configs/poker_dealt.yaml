# kanbench fit --config configs/poker_dealt.yaml
# 1,025,010 dealt hands: a stand-in for Poker, not its real rows. Offline.
data:
  class_path: kanbench.data.datasets.PokerDealt
model:
  hidden: [100]
