// Package message defines the MQTT application message that the broker, the
// buffer and the bridge hand to one another.
package message

// Message is what a publisher sent, less what belongs to one connection.
type Message struct {
	Topic      string
	Payload    []byte
	QoS        byte
	Retain     bool
	Properties *Properties // nil when there are none, as for most messages
}

// Properties are the MQTT 5 properties that travel with a message.
type Properties struct {
	Binary          bool   // the payload format indicator was given, as 0
	UTF8            bool   // it was given as 1
	Expires         bool   // whether Expiry was given: zero is a legal interval
	Expiry          uint32 // seconds from receipt
	ContentType     string
	ResponseTopic   string
	CorrelationData []byte
	User            []UserProperty
}

// UserProperty is one name and value. Names may repeat, and their order counts.
type UserProperty struct {
	Name, Value string
}
