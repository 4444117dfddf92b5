# Any image file, with brightness as density.
_target_: invmeas.maps.Rosenblatt.from_image
path: ???
bounds: null # [[left, right], [bottom, top]]; null is the unit square
invert: false # true puts the mass where the image is dark
order: null # the order in which coordinates are conditioned, such as [1, 0]
