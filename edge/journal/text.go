package journal

// AppendText appends a string and its length.
func AppendText(dst []byte, text string) []byte {
	return append(AppendNumbers(dst, uint64(len(text))), text...)
}

// Text undoes AppendText.
func (f *Fields) Text() string {
	n := f.Number()
	if n > uint64(len(f.Rest)) {
		f.Failed = true
		return ""
	}
	text := string(f.Rest[:n])
	f.Rest = f.Rest[n:]
	return text
}
