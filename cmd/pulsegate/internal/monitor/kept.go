package monitor

// kept is a verdict that is encoded once, though both the output and the state file take its JSON.
type kept struct {
	verdict // never changed
	encoded []byte
}

func keep(v verdict) *kept { return &kept{verdict: v} }

// json is for the goroutine that announces.
func (k *kept) json() []byte {
	if k.encoded == nil {
		k.encoded = marshal(&k.verdict)
	}
	return k.encoded
}

// appendHistory adds the JSON array that the state file holds of a device.
func appendHistory(text []byte, history []*kept) []byte {
	text = append(text, '[')
	for i, k := range history {
		if i > 0 {
			text = append(text, ',')
		}
		text = append(text, k.json()...)
	}
	return append(text, ']')
}
