"""Every sentence and number format. Analysis returns numbers; they are put into words here."""
