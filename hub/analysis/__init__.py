"""What the rows and events mean. The command line, the API and the dashboard all ask here."""
