"""Physical laws, mostly from Feynman's lectures, with each variable's range."""

USUAL = (1.0, 5.0)  # unless a law says otherwise

# The search was developed on these.
DEVELOPMENT = {
    "gravity": ("G*m1*m2/r**2", {}),
    "relativistic mass": ("m/sqrt(1 - v**2/c**2)", {"v": (1, 2), "c": (3, 10)}),
    "torque": ("r*F*sin(th)", {"th": (0, 5)}),
    "thin lens": ("1/(1/d1 + n/d2)", {}),
    "Gaussian": ("exp(-x**2/(2*s**2))/(sqrt(2*pi)*s)", {"x": (1, 3), "s": (1, 3)}),
    "kinetic energy": ("m*(u**2 + v**2 + w**2)/2", {}),
    "Coulomb": ("q1*q2/(4*pi*eps*r**2)", {}),
    "distance": ("sqrt((x2 - x1)**2 + (y2 - y1)**2)", {}),
    "centre of mass": ("(m1*r1 + m2*r2)/(m1 + m2)", {}),
    "Lorentz force": ("q*(Ef + B*v*sin(th))", {}),
    "Doppler": ("w/(1 - v/c)", {"v": (1, 2), "c": (3, 10)}),
    "interference": ("I1 + I2 + 2*sqrt(I1*I2)*cos(d)", {}),
    "isothermal work": ("n*k*T*log(V2/V1)", {}),
    "barometric": ("n0*exp(-m*g*x/T)", {"m": (1, 2), "g": (1, 2), "x": (0.1, 2)}),
    "adding velocities": ("(u + v)/(1 + u*v/c**2)", {}),
    "potential energy": ("G*m1*m2*(1/r2 - 1/r1)", {}),
}

# These were first run once the search was fixed. Since then, roots are printed as one, and long constants cost more.
UNSEEN = {
    "friction": ("mu*Nn", {}),
    "dot product": ("x1*y1 + x2*y2 + x3*y3", {}),
    "Larmor": ("q**2*a**2/(6*pi*eps*c**3)", {}),
    "Bohr radius": ("4*pi*eps*h**2/(m*q**2)", {}),
    "speed of sound": ("sqrt(ga*p/rho)", {}),
    "pendulum": ("2*pi*sqrt(L/g)", {}),
    "gas energy": ("p*V/(ga - 1)", {"ga": (2, 5)}),
    "heat flow": ("k*(T2 - T1)*A/d", {}),
    "dipole potential": ("p*cos(th)/(4*pi*eps*r**2)", {"p": (1, 3), "th": (1, 3), "eps": (1, 3), "r": (1, 3)}),
    "wave number": ("sqrt(w**2/c**2 - pi**2/d**2)", {"w": (4, 6), "c": (1, 2), "d": (2, 4)}),
    "driven oscillator": (
        "q*Ef/(m*(w0**2 - w**2))",
        {"q": (1, 3), "Ef": (1, 3), "m": (1, 3), "w0": (3, 5), "w": (1, 2)},
    ),
    "relativistic momentum": ("m*v/sqrt(1 - v**2/c**2)", {"v": (1, 2), "c": (3, 10)}),
    "Bose-Einstein": ("1/(exp(h*w/T) - 1)", {"h": (1, 2), "w": (1, 2)}),
    "magnetisation": ("n*mu*tanh(mu*B/T)", {"mu": (0.5, 2), "B": (0.5, 2)}),
    "tight binding": ("2*U*(1 - cos(k*d))", {"k": (1, 2), "d": (1, 3)}),
    "law of cosines": ("sqrt(a**2 + b**2 - 2*a*b*cos(th))", {"th": (0.5, 3)}),
}
