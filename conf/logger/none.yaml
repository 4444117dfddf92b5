# An option is a logger of Lightning's, or maps names to several.
