"""The data of the HTML report's case explorer."""
