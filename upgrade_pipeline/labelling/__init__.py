"""Collection of human labels, in a local page or through a spreadsheet."""
