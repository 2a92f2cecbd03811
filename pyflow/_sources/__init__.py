"""What a flow draws on besides its own code: roles and skills."""
