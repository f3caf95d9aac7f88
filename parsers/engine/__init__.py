"""From lines to records: the rules that formats are made of, and what those rules report to."""
