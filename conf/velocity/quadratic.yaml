defaults:
  - polynomial

degree: 2
