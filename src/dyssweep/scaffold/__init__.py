"""Creating a project directory from the templates that ship with dyssweep."""
