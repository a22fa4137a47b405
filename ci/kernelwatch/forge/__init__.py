"""GitHub, GitHub Enterprise and Gitea, through the part of the REST API that they share."""
