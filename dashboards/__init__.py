"""The Dash app, its JSON routes and the static report."""
