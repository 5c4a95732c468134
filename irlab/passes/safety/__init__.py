"""What keeps edited IR inside its arrays: each access is proved, refused or checked as it runs."""
