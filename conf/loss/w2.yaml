name: w2
