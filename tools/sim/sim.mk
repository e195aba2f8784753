# The simulated card's stand-in libraries.

# What the command links in order to parse a card and select it.
SIM_CLIENT_OBJECTS :=
