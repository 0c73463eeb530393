package monitor

import "encoding/json"

// kept is a verdict that keeps its JSON once that is made or read. Encoding is
// most of what a change costs, and both the output and each save of the device
// need the same bytes.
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

func decodeHistory(array []byte) ([]*kept, error) {
	elements, err := decode[[]json.RawMessage](array)
	if err != nil {
		return nil, err
	}
	history := make([]*kept, len(elements))
	for i, encoded := range elements {
		v, err := decode[verdict](encoded)
		if err != nil {
			return nil, err
		}
		history[i] = &kept{v, encoded}
	}
	return history, nil
}
