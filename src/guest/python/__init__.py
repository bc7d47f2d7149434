"""What the guest has Python run. boot.py says how it gets there."""
