"""What is predicted: a class, several labels, or a number. Each is described once, as a `Task`."""
