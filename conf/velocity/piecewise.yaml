name: piecewise
smoothness: null
