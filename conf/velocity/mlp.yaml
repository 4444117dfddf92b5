name: mlp
width: null
depth: null
