# A translation that stays evenly spread at any orbit length.
_target_: invmeas.maps.Translation.golden
dimension: 2 # that of the target
