"""Stand-ins for pandas and xarray objects and for PIL's images, whose values are traced.

None of this imports those libraries: it runs only for a call that was given their objects.
"""
