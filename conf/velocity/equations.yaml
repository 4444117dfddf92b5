name: equations
formulas: ??? # one for each learned component: ["y", "c*(1 - x^2)*y - x"]
parameters: ??? # a first guess for each: {c: 0.5}
