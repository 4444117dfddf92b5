_target_: invmeas.Equations
formulas: ??? # one for each learned component: ["y", "c*(1 - x^2)*y - x"]
parameters: ??? # a first guess for each: {c: 0.5}
observe: null # columns as formulas of the state: {volts: "a*x + b"}
diffusion: null # the diagonal of D as formulas: {x: "s*x"}
