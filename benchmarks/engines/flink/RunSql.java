import org.apache.flink.configuration.Configuration;
import org.apache.flink.table.api.TableEnvironment;

/** Runs a script on a local cluster. Arguments: statements separated by semicolons, then NAME=VALUE settings. */
public class RunSql {
    public static void main(String[] arguments) {
        Configuration settings = new Configuration();
        for (int i = 1; i < arguments.length; i++) {
            String[] setting = arguments[i].split("=", 2);
            settings.setString(setting[0], setting[1]);
        }
        try {
            TableEnvironment tables = TableEnvironment.create(settings);
            for (String statement : arguments[0].strip().split(";")) {
                tables.executeSql(statement).await();
            }
        } catch (Exception failure) {
            failure.printStackTrace();
            // The cluster's threads would keep the JVM alive.
            System.exit(1);
        }
    }
}
