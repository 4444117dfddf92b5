# An option maps names to objectives, which join every stage.
