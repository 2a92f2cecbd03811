def find_user(db, name):
    """Look up the name that a visitor typed into the login form."""
    query = "SELECT * FROM users WHERE name = '" + name + "'"
    return db.execute(query).fetchone()
