package backup

import (
	"archive/tar"
	"compress/gzip"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
)

var errNoBackup = errors.New("this is not a file that `pulsegate backup` wrote")

// archive is a backup whose manifest has been read.
type archive struct {
	*tar.Reader
	decompressor *gzip.Reader
	manifest     Manifest
	service      owner // of the old box's state
}

func openArchive(in io.Reader) (*archive, error) {
	decompressor, err := gzip.NewReader(in)
	if err != nil {
		return nil, errNoBackup
	}
	decompressor.Multistream(false) // dd, a tape or a login script may add bytes after the end
	a := &archive{Reader: tar.NewReader(decompressor), decompressor: decompressor}
	header, err := a.Next()
	if err != nil || header.Name != manifestEntry || json.NewDecoder(io.LimitReader(a, 16<<20)).Decode(&a.manifest) != nil {
		return nil, errNoBackup
	}
	if a.manifest.Format != format {
		return nil, fmt.Errorf("this backup is from version %.20q, which this one cannot read; upgrade this box first", a.manifest.Version)
	}
	a.service = ownerNamed(header)
	return a, nil
}

// verify reads on to gzip's checksum, which comes last.
func (a *archive) verify() error {
	_, err := io.Copy(io.Discard, a.decompressor)
	return err
}

func explainDamage(err error) error {
	if _, local := errors.AsType[*os.PathError](err); local {
		return err
	}
	return fmt.Errorf("the backup is cut short or damaged (%w)", err)
}
