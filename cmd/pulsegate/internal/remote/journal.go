package remote

import (
	"crypto/ed25519"
	"crypto/rand"
	"encoding/json"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/google/renameio/v2"
	"golang.org/x/sys/unix"

	"github.com/pulsegate/pulsegate/buffer/osfile"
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
	// File identifies the file that this was written to. An older journal that is
	// copied back, or onto another box, lands in another.
	File        uint64           `json:"file"`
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
	if j.keyStored && j.read(JournalName, j) && j.File == fileID(filepath.Join(dir, JournalName)) && len(j.Generations) > 0 {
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

// fileID returns a file's birth time. ubifs, jffs2 and old kernels give none, and
// there it is the inode's number, which those filesystems count upwards.
func fileID(path string) uint64 {
	var extended unix.Statx_t
	if unix.Statx(unix.AT_FDCWD, path, 0, unix.STATX_BTIME, &extended) == nil && extended.Mask&unix.STATX_BTIME != 0 {
		return uint64(time.Unix(extended.Btime.Sec, int64(extended.Btime.Nsec)).UnixNano())
	}
	var stat unix.Stat_t
	_ = unix.Stat(path, &stat) // the caller has just read or made it
	return stat.Ino
}

func (j *journal) save() error {
	if err := j.saveKey(); err != nil {
		return err
	}
	// It holds no secret, and the service must be able to read one that root wrote.
	file, err := renameio.NewPendingFile(filepath.Join(j.dir, JournalName), renameio.WithTempDir(j.dir), renameio.WithStaticPermissions(0o644))
	if err != nil {
		return err
	}
	defer func() { _ = file.Cleanup() }()
	j.File = fileID(file.Name())
	if err := json.NewEncoder(file).Encode(j); err != nil {
		return err
	}
	if err := file.CloseAtomicallyReplace(); err != nil {
		return err
	}
	return osfile.SyncDir(j.dir)
}

func (j *journal) saveKey() error {
	path := filepath.Join(j.dir, KeyName)
	if _, err := os.Stat(path); err == nil && j.keyStored {
		return nil
	}
	text, _ := json.Marshal(j.identity) // text and bytes always encode
	err := textfile.Write(path, j.dir, text)
	j.keyStored = err == nil
	return err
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

// advance records a change of some kind, or else returns the date of a later one that has been recorded.
func (j *journal) advance(kind string, issued time.Time) (later time.Time) {
	for _, g := range j.Generations {
		if g.Latest[kind].After(issued) {
			return g.Latest[kind]
		}
	}
	if j.Generations[0].Latest == nil {
		j.Generations[0].Latest = map[string]time.Time{}
	}
	j.Generations[0].Latest[kind] = issued
	return time.Time{}
}

func (j *journal) addChange(c control.Change) *control.Change {
	j.Changes = append(j.Changes[max(0, len(j.Changes)+1-keptChanges):], c)
	return &j.Changes[len(j.Changes)-1]
}
