package remote

import (
	"crypto/ed25519"
	"crypto/rand"
	"encoding/json"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/pulsegate/pulsegate/cmd/pulsegate/internal/control"
	"github.com/pulsegate/pulsegate/cmd/pulsegate/internal/textfile"
)

const (
	// KeyName is the file in state_dir that holds the gateway's signing key. A spare box should get it.
	KeyName = "remote.key"
	// JournalName is the file that says which requests have run. No other box may get it.
	JournalName = "remote.json"

	// So many requests can wait for an offline gateway.
	requestsPerChallenge = 256
	keptChanges          = 50
)

// journal makes sure that a request runs once, without a clock. A request names
// a challenge, and its id is remembered for as long as that challenge is accepted.
type journal struct {
	// Box says which key file this journal was written beside. A copy has another birth time.
	Box         int64            `json:"box"`
	Generations []generation     `json:"generations"` // the present one first
	Changes     []control.Change `json:"changes"`

	dir       string
	identity  identity
	keyStored bool
}

type generation struct {
	Challenge string   `json:"challenge"`
	Seen      []string `json:"seen"`
	// Latest is when each signer issued their last change of each kind.
	Latest map[string]time.Time `json:"latest"`
}

type identity struct {
	Gateway string `json:"gateway"`
	Seed    []byte `json:"seed"`
}

// openJournal starts afresh unless the files are whole, and were made here for
// this id. That voids every earlier request, which is the safe side. It returns
// a usable journal even if the disk fails.
func openJournal(dir, gateway string) (*journal, error) {
	j := &journal{dir: dir}
	j.keyStored = j.read(KeyName, &j.identity) && j.identity.Gateway == gateway && len(j.identity.Seed) == ed25519.SeedSize
	if j.keyStored && j.read(JournalName, j) && j.Box == j.box() && len(j.Generations) > 0 {
		return j, nil
	}
	if !j.keyStored {
		j.identity = identity{gateway, make([]byte, ed25519.SeedSize)}
		_, _ = rand.Read(j.identity.Seed)
	}
	j.Generations, j.Changes = nil, nil
	j.rotate()
	return j, j.save()
}

func (j *journal) read(name string, into any) bool {
	text, err := os.ReadFile(filepath.Join(j.dir, name))
	return err == nil && json.Unmarshal(text, into) == nil
}

func (j *journal) write(name string, content any) error {
	text, err := json.Marshal(content)
	return errors.Join(err, textfile.Write(filepath.Join(j.dir, name), j.dir, text))
}

// box returns the birth time of the key file, or 0 if the filesystem keeps none.
func (j *journal) box() int64 {
	var stat unix.Statx_t
	if unix.Statx(unix.AT_FDCWD, filepath.Join(j.dir, KeyName), 0, unix.STATX_BTIME, &stat) != nil || stat.Mask&unix.STATX_BTIME == 0 {
		return 0
	}
	return time.Unix(stat.Btime.Sec, int64(stat.Btime.Nsec)).UnixNano()
}

func (j *journal) save() error {
	if _, err := os.Stat(filepath.Join(j.dir, KeyName)); err != nil || !j.keyStored {
		if err := j.write(KeyName, j.identity); err != nil {
			return err
		}
	}
	j.keyStored, j.Box = true, j.box()
	return j.write(JournalName, j)
}

func (j *journal) key() ed25519.PrivateKey { return ed25519.NewKeyFromSeed(j.identity.Seed) }

func (j *journal) challenge() string { return j.Generations[0].Challenge }

func (j *journal) rotate() {
	fresh := generation{Challenge: rand.Text(), Latest: map[string]time.Time{}}
	j.Generations = append([]generation{fresh}, j.Generations[:min(len(j.Generations), 1)]...)
}

func (j *journal) accepts(challenge string) bool {
	return slices.ContainsFunc(j.Generations, func(g generation) bool { return g.Challenge == challenge })
}

func (j *journal) seen(id string) bool {
	return slices.ContainsFunc(j.Generations, func(g generation) bool { return slices.Contains(g.Seen, id) })
}

// note remembers an id under the present challenge, which outlasts the one that the request named.
func (j *journal) note(id string) {
	if len(j.Generations[0].Seen) >= requestsPerChallenge {
		j.rotate()
	}
	j.Generations[0].Seen = append(j.Generations[0].Seen, id)
}

// advance records a change of some kind, unless a later one has been recorded.
func (j *journal) advance(kind string, issued time.Time) bool {
	if slices.ContainsFunc(j.Generations, func(g generation) bool { return g.Latest[kind].After(issued) }) {
		return false
	}
	if j.Generations[0].Latest == nil {
		j.Generations[0].Latest = map[string]time.Time{}
	}
	j.Generations[0].Latest[kind] = issued
	return true
}

func (j *journal) addChange(c control.Change) *control.Change {
	j.Changes = append(j.Changes[max(0, len(j.Changes)+1-keptChanges):], c)
	return &j.Changes[len(j.Changes)-1]
}
