"""GRUB's entries, and the guard that tries a changed boot once. See docs/boot.md."""
