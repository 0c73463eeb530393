package share

// Sender is who a message is charged to.
type Sender struct {
	Device string
	// Group names the shared identity or plain listener that the device came
	// through, whose devices are also charged together. It is empty for a device with a key of its own.
	Group string
}
