"""Reading each form of data set into a source."""
