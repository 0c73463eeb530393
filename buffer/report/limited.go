package report

// Limited says that a device is being refused, slowed or thinned, so that others
// are not. With no Device, it is about all that share an identity or a listener.
const Limited EventType = "limited"
