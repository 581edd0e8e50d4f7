"""Derivatives of functions. They are traced as calls, so programs and other derivatives can use them too."""
