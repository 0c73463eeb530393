package remote

import (
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"net/url"
	"slices"
	"strconv"
	"strings"

	"github.com/pulsegate/pulsegate/cmd/pulsegate/internal/textfile"
)

// Known is what the operator has learned about the gateways on one broker.
// Each line of its file has a broker, a gateway, its key's fingerprint and,
// optionally, its last challenge and the number of reads that wait for it.
type Known struct {
	path, broker string
	gateways     map[string]pin
	learned      map[string]pin
}

type pin struct {
	fingerprint, challenge string
	waitingReads           int
}

// LoadKnown reads a file that need not exist yet.
func LoadKnown(path, broker string) (*Known, error) {
	k := &Known{path: path, broker: broker, gateways: map[string]pin{}, learned: map[string]pin{}}
	text, err := textfile.Read(path)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	for i, line := range strings.Split(text, "\n") {
		gateway, p, err := k.parse(line)
		if err != nil {
			return nil, fmt.Errorf("%s:%d: %w", path, i+1, err)
		}
		if gateway != "" {
			k.gateways[gateway] = p
		}
	}
	return k, nil
}

// parse returns no gateway for comments and the lines of other brokers.
func (k *Known) parse(line string) (gateway string, p pin, err error) {
	fields := strings.Fields(line)
	if len(fields) == 0 || fields[0][0] == '#' {
		return "", p, nil
	}
	if len(fields) < 3 || len(fields) > 5 || !strings.HasPrefix(fields[2], "SHA256:") {
		return "", p, errors.New("expected BROKER GATEWAY SHA256:FINGERPRINT")
	}
	if fields[0] != k.broker {
		return "", p, nil
	}
	fields = append(fields, "", "")
	p = pin{fingerprint: fields[2], challenge: fields[3]}
	p.waitingReads, _ = strconv.Atoi(fields[4]) // none, if it is absent
	gateway, err = url.PathUnescape(fields[1])
	return gateway, p, err
}

func (k *Known) learn(gateway string, p pin) {
	if k.gateways[gateway] != p {
		k.gateways[gateway], k.learned[gateway] = p, p
	}
}

// Save writes what was learned, and keeps what other commands have written meanwhile.
func (k *Known) Save() error {
	if len(k.learned) == 0 {
		return nil
	}
	return textfile.Edit(k.path, "", func(text string) (string, error) {
		var out strings.Builder
		for line := range strings.Lines(text) {
			gateway, _, _ := k.parse(line)
			if _, replaced := k.learned[gateway]; !replaced {
				fmt.Fprintln(&out, strings.TrimRight(line, "\n"))
			}
		}
		for _, gateway := range slices.Sorted(maps.Keys(k.learned)) {
			p := k.learned[gateway]
			fmt.Fprint(&out, k.broker, " ", url.PathEscape(gateway), " ", p.fingerprint, " ", p.challenge)
			if p.waitingReads > 0 {
				fmt.Fprint(&out, " ", p.waitingReads)
			}
			fmt.Fprintln(&out)
		}
		return out.String(), nil
	})
}
