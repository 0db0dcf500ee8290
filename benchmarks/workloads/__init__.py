"""Problems, programs and models, apart from how they are timed."""
