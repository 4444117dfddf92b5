# Measured: NOAA's monthly sea-surface temperatures of the Nino 1+2 region, 1950 to 2010.
defaults:
  - file

example: temperature
