"""What the commands share: help, exit codes and terminal output."""
