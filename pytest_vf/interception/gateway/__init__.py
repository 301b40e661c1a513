"""The front end for the model calls of other processes, such as a service that an eval test talks to."""
