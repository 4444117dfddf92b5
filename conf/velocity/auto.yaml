# A polynomial if the data accept one and otherwise a network, or the velocity of `init`.
# Setting a key picks the velocity that has it.
_target_: invmeas.cli.parts.velocity_with
width: null
depth: null
degree: null
smoothness: null
