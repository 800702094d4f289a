"""What the commands share: flags, help, start-up and exit codes."""
