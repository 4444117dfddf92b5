name: polynomial
degree: null
