name: cg
