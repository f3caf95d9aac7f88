"""The sentences and number formats that describe a run. Analysis returns numbers; they are put into words here."""
