# The default velocity, or that of `init`. Setting a key picks the velocity that has it.
name: null
width: null
depth: null
degree: null
smoothness: null
