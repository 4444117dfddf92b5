# The options of `invmeas.read`. A path takes the place of any built-in example.
path: null # a file, a glob pattern or a list of them
columns: null
time: null
where: null
group: null
dt: null
resample: null
skip: null
missing: null
decimal: null
dayfirst: null
sheet: null
time_unit: null # names the unit of numeric times; with s, frequencies are given in Hz
