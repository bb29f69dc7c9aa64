"""What is true of one operating system alone, in one folder for each."""
