package link

import "github.com/pulsegate/pulsegate/buffer/message"

// PacketSize returns the bytes that publishing m takes, as Maximum Packet Size counts them.
func (l *Link) PacketSize(m *message.Message) int {
	size := 2 + len(m.Topic) + len(m.Payload)
	if m.QoS > 0 {
		size += 2
	}
	if l.Version() == V5 {
		size += withLength(propertiesSize(m.Properties))
	}
	return 1 + withLength(size)
}

func propertiesSize(p *message.Properties) (size int) {
	if p == nil {
		return 0
	}
	if p.UTF8 {
		size += 2
	}
	if p.Expires {
		size += 5
	}
	for _, length := range [...]int{len(p.ContentType), len(p.ResponseTopic), len(p.CorrelationData)} {
		if length > 0 {
			size += 3 + length
		}
	}
	for _, u := range p.User {
		size += 5 + len(u.Name) + len(u.Value)
	}
	return size
}

// withLength adds the variable byte integer that announces size bytes.
func withLength(size int) int {
	total := size + 1
	for ; size >= 128; size >>= 7 {
		total++
	}
	return total
}
