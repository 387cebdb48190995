package store

import (
	"strconv"
	"strings"
)

// whereClause builds a query's conditions. Values are passed only as parameters.
type whereClause struct {
	dialect    dialect
	conditions []string
	args       []any
}

func (s *Store) newWhereClause() *whereClause { return &whereClause{dialect: s.dialect} }

func (w *whereClause) addParameter(value any) string {
	w.args = append(w.args, value)
	return "$" + strconv.Itoa(len(w.args))
}

// addCondition adds a condition, in which each "?" takes the next value.
func (w *whereClause) addCondition(condition string, values ...any) *whereClause {
	for _, value := range values {
		condition = strings.Replace(condition, "?", w.addParameter(value), 1)
	}
	w.conditions = append(w.conditions, condition)
	return w
}

func (w *whereClause) addInCondition(column string, values []string) *whereClause {
	if len(values) == 1 {
		return w.addCondition(column+" = ?", values[0])
	}
	sanitized := make([]string, len(values))
	for i, value := range values {
		sanitized[i] = sanitizeText(value)
	}
	return w.addCondition(w.dialect.formatInCondition(column, w.addParameter(w.dialect.encodeList(sanitized))))
}

func (w *whereClause) String() string {
	if len(w.conditions) == 0 {
		return ""
	}
	return " WHERE " + strings.Join(w.conditions, " AND ")
}

func convertToStrings[T ~string](values []T) []string {
	plain := make([]string, len(values))
	for i, value := range values {
		plain[i] = string(value)
	}
	return plain
}
