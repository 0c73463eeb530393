package monitor

// storedVerdict is a verdict that is encoded once, though both the output and the state file take its JSON.
type storedVerdict struct {
	verdict // never changed
	encoded []byte
}

func newStored(v verdict) *storedVerdict { return &storedVerdict{verdict: v} }

// json is for the goroutine that announces.
func (k *storedVerdict) json() []byte {
	if k.encoded == nil {
		k.encoded = marshal(&k.verdict)
	}
	return k.encoded
}

// appendHistory adds the JSON array that the state file holds of a device.
func appendHistory(text []byte, history []*storedVerdict) []byte {
	text = append(text, '[')
	for i, k := range history {
		if i > 0 {
			text = append(text, ',')
		}
		text = append(text, k.json()...)
	}
	return append(text, ']')
}
